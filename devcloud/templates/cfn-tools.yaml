AWSTemplateFormatVersion: '2010-09-09'
Description: >
  A server in the shape of AWS's samples. cfn-init sets up an application and cfn-hup, cfn-signal
  reports, and cfn-hup runs cfn-init again for each update. That restarts cfn-hup if its files change.

Parameters:
  Greeting: {Type: String, Default: hello}
  Interval: {Type: String, Default: '1'}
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
    Type: AWS::CloudFormation::WaitConditionHandle

  Config:
    Type: AWS::AutoScaling::LaunchConfiguration
    Properties: {ImageId: unused, InstanceType: unused}
    Metadata:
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
            /etc/cfn/cfn-credentials:
              mode: '000400'
              content:
                Fn::Join:
                  - ''
                  - - AWSAccessKeyId=
                    - Ref: Key
                    - "\nAWSSecretKey="
                    - Fn::GetAtt: [Key, SecretAccessKey]
            /etc/cfn/cfn-hup.conf:
              mode: '000400'
              content:
                Fn::Join:
                  - ''
                  - - "[main]\nstack="
                    - Ref: AWS::StackName
                    - "\nregion="
                    - Ref: AWS::Region
                    - "\ninterval="
                    - Ref: Interval
                    - "\ncredential-file="
                    - Ref: Root
                    - /etc/cfn/cfn-credentials
            /etc/cfn/hooks.d/cfn-auto-reloader.conf:
              content:
                Fn::Join:
                  - ''
                  - - "[cfn-auto-reloader-hook]\ntriggers=post.update\nrunas=root\n"
                    - "path=Resources.Config.Metadata.AWS::CloudFormation::Init\naction="
                    - Ref: Root
                    - '/opt/aws/bin/cfn-init -v --resource Config --stack '
                    - Ref: AWS::StackName
                    - ' --region '
                    - Ref: AWS::Region
                    - ' --credential-file '
                    - Ref: Root
                    - /etc/cfn/cfn-credentials
          services:
            sysvinit:
              app:
                ensureRunning: 'true'
                files: [/etc/app/greeting]
              cfn-hup:
                enabled: 'true'
                ensureRunning: 'true'
                files: [/etc/cfn/cfn-hup.conf, /etc/cfn/hooks.d/cfn-auto-reloader.conf]

  Ready:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: Config
    Properties:
      Handle: {Ref: Handle}
      Timeout: 600

Outputs:
  UserData:
    Value:
      Fn::Join:
        - ''
        - - "#!/bin/bash\n"
          - Ref: Root
          - '/opt/aws/bin/cfn-init -v --resource Config --stack '
          - Ref: AWS::StackName
          - ' --region '
          - Ref: AWS::Region
          - ' --access-key '
          - Ref: Key
          - " --secret-key '"  # Heat's secrets hold some of !@#%^&*.
          - Fn::GetAtt: [Key, SecretAccessKey]
          - "'\n"
          - Ref: Root
          - "/opt/aws/bin/cfn-signal -e $? '"
          - Ref: Handle
          - "'\n"
