AWSTemplateFormatVersion: "2010-09-09"
Description: >
  A group of web servers that collectagent configures. The stack waits until each new server has
  applied its settings, and a change of Greeting reaches the running servers without replacing them.

Parameters:
  AgentUrl:
    Type: String
    Description: Where servers can fetch the collectagent.pyz that `make dist` builds.
    AllowedPattern: "[^'\\s]+"
  AgentSha256:
    Type: String
    Description: Its sum, from SHA256SUMS.
    AllowedPattern: "[0-9a-f]{64}"
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets from which servers can reach CloudFormation, the agent and dnf's mirrors.
  Greeting:
    Type: String
    Default: Hello
  Image:
    # Not an SSM parameter: that is looked up again at every update, and a new image would
    # replace the servers when only Greeting has changed.
    Type: AWS::EC2::Image::Id
    Description: An image of Amazon Linux 2023 for x86_64.

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ec2.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: own-stack
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [cloudformation:DescribeStackResource, cloudformation:SignalResource]
                Resource: {Ref: AWS::StackId}

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: Role}]

  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: {Ref: Image}
        InstanceType: t3.micro
        IamInstanceProfile:
          Arn: {Fn::GetAtt: [Profile, Arn]}
        MetadataOptions: {HttpTokens: required}
        UserData:
          Fn::Base64:
            Fn::Sub: |
              #cloud-config
              packages: [nginx]
              write_files:
                - path: /etc/collectagent/collectagent.yaml
                  content: |
                    cfn:
                      region: ${AWS::Region}
                      stack_name: ${AWS::StackName}
                      path: Group.Metadata
                      role: ${Role}
                    completion: {resource: Group}
                    polling_interval: 60
                    min_polling_interval: 5
                - path: /etc/collectagent/hooks.d/50-site
                  permissions: "0755"
                  content: |
                    #!/bin/sh
                    # collectagent-watch: site
                    set -e
                    collectagent get site.greeting > /usr/share/nginx/html/index.html
                    systemctl enable --now nginx
              runcmd:
                - set -e
                - curl -fsSL '${AgentUrl}' -o /run/ca.pyz
                - echo '${AgentSha256}  /run/ca.pyz' | sha256sum -c
                - python3 /run/ca.pyz install-service
                - systemctl enable --now --no-block collectagent

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    Metadata:
      site:
        greeting: {Ref: Greeting}
    CreationPolicy:
      ResourceSignal: {Count: 2, Timeout: PT15M}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MinInstancesInService: 1
        WaitOnResourceSignals: true
        PauseTime: PT15M
    Properties:
      MinSize: "2"
      MaxSize: "4"
      VPCZoneIdentifier: {Ref: Subnets}
      LaunchTemplate:
        LaunchTemplateId: {Ref: Launch}
        Version: {Fn::GetAtt: [Launch, LatestVersionNumber]}
