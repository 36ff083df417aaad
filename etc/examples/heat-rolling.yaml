HeatTemplateFormatVersion: '2012-12-12'
Description: >
  Web servers that take each change in turn. A value that nginx rejects never reaches its file, and
  one that breaks the site is undone. Either stops at the first server, and fails the update with
  the cause. Heat's policy must let stack users call DescribeStackResource: see docs/transports.md.

Parameters:
  Image: {Type: String, Description: A Debian or Ubuntu image with cloud-init and curl.}
  Flavor: {Type: String}
  Zone: {Type: String, Default: nova}
  HostCount: {Type: Number, Default: 5, MinValue: 1}
  AgentSha256:
    Type: String
    Description: The sum of the file at AgentUrl, from SHA256SUMS.
    AllowedPattern: "[0-9a-f]{64}"
  AgentUrl:
    Type: String
    Description: Where hosts can fetch the collectagent.pyz that `make dist` builds.
    AllowedPattern: "[^']+"
    ConstraintDescription: It must not hold a single quote.
  Etcd:
    Type: CommaDelimitedList
    Description: The client URLs of etcd's members. docs/rollout.md covers certificates and users.
  AtOnce: {Type: Number, Default: 1, MinValue: 1}
  SiteRoot:
    Type: String
    Default: /usr/share/nginx/html
    Description: Update it to a directory that does not exist, to see a rollback.
  UploadLimit:
    Type: String
    Default: 1m
    Description: Update it to a word, to see nginx reject it.

Resources:
  # A key that may read Settings and nothing else.
  Policy:
    Type: OS::Heat::AccessPolicy
    Properties:
      AllowedResources: [Settings]
  User:
    Type: AWS::IAM::User
    Properties:
      Policies: [{Ref: Policy}]
  Key:
    Type: AWS::IAM::AccessKey
    Properties:
      UserName: {Ref: User}

  # Nothing is launched from this. It only holds the metadata, so that a change replaces no host.
  Settings:
    Type: AWS::AutoScaling::LaunchConfiguration
    Properties:
      ImageId: {Ref: Image}
      InstanceType: {Ref: Flavor}
      # Heat does not notice a new handle in the metadata alone, and would go on serving the old.
      UserData: {Ref: Handle}
    Metadata:
      completion-handle: {Ref: Handle}
      os-collect-config:
        rollout:
          etcd: {Ref: Etcd}
          group: {Ref: 'AWS::StackName'}
          at_once: {Ref: AtOnce}
      web:
        root: {Ref: SiteRoot}
        upload_limit: {Ref: UploadLimit}

  Host:
    Type: AWS::AutoScaling::LaunchConfiguration
    Metadata:
      os-collect-config:
        cfn:
          access_key_id: {Ref: Key}
          secret_access_key: {'Fn::GetAtt': [Key, SecretAccessKey]}
          stack_name: {Ref: 'AWS::StackName'}
          path: Settings.Metadata
    Properties:
      ImageId: {Ref: Image}
      InstanceType: {Ref: Flavor}
      UserData:
        Fn::Replace:
          - '@url@': {Ref: AgentUrl}
            '@sum@': {Ref: AgentSha256}
          - |
            #!/bin/sh
            set -eu
            apt-get update
            apt-get install -y nginx-light
            curl -fsSL '@url@' -o /run/ca.pyz
            echo '@sum@  /run/ca.pyz' | sha256sum -c
            python3 /run/ca.pyz install-service --hook restart-units --health url-answers

            cd /etc/collectagent
            cat > collectagent.yaml <<'END'
            on_failure: rollback
            health: {within: 5s, steady_for: 10s}
            completion: {fail_after: 0}
            END
            mkdir -p templates/etc/nginx
            cat > templates/etc/nginx/nginx.conf <<'END'
            user www-data;
            pid /run/nginx.pid;
            error_log /var/log/nginx/error.log;
            events {}
            http {
                server {
                    listen 80;
                    root {{web.root}};
                    client_max_body_size {{web.upload_limit}};
                }
            }
            END
            echo 'validate: nginx -t -q -c %s' > templates/etc/nginx/nginx.conf.oac
            echo 'nginx.service "/etc/nginx/*"' > restart-units.conf
            echo 'http://127.0.0.1:80/' > health-urls.conf
            systemctl enable --now --no-block collectagent

  Hosts:
    Type: OS::Heat::InstanceGroup
    Properties:
      AvailabilityZones: [{Ref: Zone}]
      LaunchConfigurationName: {Ref: Host}
      Size: {Ref: HostCount}

  # Each update replaces this handle, and so waits for every host again.
  Handle:
    Type: OS::Heat::UpdateWaitConditionHandle
  Ready:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: Settings
    Properties:
      Handle: {Ref: Handle}
      Count: {Ref: HostCount}
      # By default Keystone refuses the handle's URL after 15 minutes, so longer gains nothing.
      # docs/rollout.md says how many hosts fit in that.
      Timeout: 900

Outputs:
  Signals:
    Description: A JSON object with a key for each host's instance id.
    Value: {'Fn::GetAtt': [Ready, Data]}
