AWSTemplateFormatVersion: '2010-09-09'
Description: >
  The server of cfn-tools.yaml, for an agent with `cfn_init: {enabled: true}`. The handle is replaced
  at each update, so the stack hears how that went too.

Parameters:
  Greeting: {Type: String, Default: hello}
  Root: {Type: String, Default: '', Description: The server's COLLECTAGENT_ROOT if it has one.}

Resources:
  Policy:
    Type: OS::Heat::AccessPolicy
    Properties:
      AllowedResources: [Config]

  User:
    Type: AWS::IAM::User
    Properties:
      Policies: [{Ref: Policy}]

  Key:
    Type: AWS::IAM::AccessKey
    Properties:
      UserName: {Ref: User}

  Handle:
    Type: OS::Heat::UpdateWaitConditionHandle

  Config:
    Type: AWS::AutoScaling::LaunchConfiguration
    # Heat does not notice a new handle in the metadata alone.
    Properties: {ImageId: unused, InstanceType: unused, UserData: {Ref: Handle}}
    Metadata:
      completion-handle: {Ref: Handle}
      os-collect-config:
        cfn:
          access_key_id: {Ref: Key}
          secret_access_key: {'Fn::GetAtt': [Key, SecretAccessKey]}
          stack_name: {Ref: 'AWS::StackName'}
          path: Config.Metadata
      AWS::CloudFormation::Init:
        config:
          files:
            /etc/app/greeting:
              content: {Ref: Greeting}
            /etc/systemd/system/app.service:
              content:
                Fn::Join:
                  - ''
                  - - "[Service]\nExecStart=/bin/sh -c 'cd "
                    - Ref: Root
                    - "/etc/app; echo $$(cat greeting) >> served; exec sleep infinity'\n"
          services:
            sysvinit:
              app:
                ensureRunning: 'true'
                files: [/etc/app/greeting]

  Ready:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: Config
    Properties:
      Handle: {Ref: Handle}
      Timeout: 600
