HeatTemplateFormatVersion: '2012-12-12'
Description: >
  Hosts that share their settings and one wait condition. The stack completes when every host has
  applied the settings, and an update of DatabasePassword reaches them all without a reboot.
  Heat's policy must let stack users call DescribeStackResource: see docs/transports.md.

Parameters:
  Image: {Type: String, Description: "An image with cloud-init, curl, and Python 3.9 or newer."}
  Flavor: {Type: String}
  Zone: {Type: String, Default: nova}
  HostCount: {Type: Number, Default: 3, MinValue: 1}
  DatabasePassword: {Type: String, NoEcho: true}
  AgentSha256:
    Type: String
    Description: The sum of the file at AgentUrl, from SHA256SUMS.
    AllowedPattern: "[0-9a-f]{64}"
  AgentUrl:
    Type: String
    Description: Where hosts can fetch the collectagent.pyz that `make dist` builds.
    AllowedPattern: "[^']+"
    ConstraintDescription: It must not hold a single quote.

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
    Properties: {ImageId: {Ref: Image}, InstanceType: {Ref: Flavor}}
    Metadata:
      completion-handle: {Ref: Handle}
      database:
        password: {Ref: DatabasePassword}

  Host:
    Type: AWS::AutoScaling::LaunchConfiguration
    Metadata:
      # The boot block, which is all the configuration that the agent needs.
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
            curl -fsSL '@url@' -o /run/ca.pyz
            echo '@sum@  /run/ca.pyz' | sha256sum -c
            python3 /run/ca.pyz install-service

            cat > /etc/collectagent/hooks.d/50-database <<'HOOK'
            #!/bin/sh
            # collectagent-watch: database
            set -eu
            umask 077
            collectagent get database.password > /etc/database-password
            HOOK
            chmod +x /etc/collectagent/hooks.d/50-database
            systemctl enable --now --no-block collectagent

  Hosts:
    Type: OS::Heat::InstanceGroup
    Properties:
      AvailabilityZones: [{Ref: Zone}]
      LaunchConfigurationName: {Ref: Host}
      Size: {Ref: HostCount}

  Handle:
    Type: AWS::CloudFormation::WaitConditionHandle
  Ready:
    Type: AWS::CloudFormation::WaitCondition
    Properties:
      Handle: {Ref: Handle}
      Count: {Ref: HostCount}
      # By default Keystone refuses the handle's URL after 15 minutes, so longer gains nothing.
      Timeout: 900

Outputs:
  Signals:
    Description: A JSON object with a key for each host's instance id.
    Value: {'Fn::GetAtt': [Ready, Data]}
