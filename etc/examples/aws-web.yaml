AWSTemplateFormatVersion: "2010-09-09"
Description: >
  Web servers that take each change in turn, each out of the load balancer while it does. A value
  that nginx rejects, or that breaks the site, stops at the first server, is undone there, and
  fails the update with the cause. Switch Wait with each update.

Parameters:
  Wait:
    Type: String
    Default: odd
    AllowedValues: [odd, even]
    Description: An update that switches this waits for every server's outcome.
  SiteRoot:
    Type: String
    Default: /usr/share/nginx/html
    Description: Update it to a directory that does not exist, to see a rollback.
  UploadLimit:
    Type: String
    Default: 1m
    Description: Update it to a word, to see nginx reject it.
  Servers: {Type: Number, Default: 3, MinValue: 2}
  AgentUrl:
    Type: String
    Description: Where servers can fetch the collectagent.pyz that `make dist` builds.
    AllowedPattern: "[^'\\s]+"
  AgentSha256:
    Type: String
    Description: Its sum, from SHA256SUMS.
    AllowedPattern: "[0-9a-f]{64}"
  Image:
    # Not an SSM parameter: that is looked up again at every update, and a new image would
    # replace the servers when only a setting has changed.
    Type: AWS::EC2::Image::Id
    Description: An image of Amazon Linux 2023 for x86_64.
  Vpc: {Type: AWS::EC2::VPC::Id}
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Public subnets in two zones or more, which give servers a public address.

Conditions:
  Odd: {Fn::Equals: [{Ref: Wait}, odd]}
  Even: {Fn::Equals: [{Ref: Wait}, even]}

Resources:
  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    # Servers poll this, so a change here replaces none of them. That goes for the files too.
    Metadata:
      completion-handle: {Fn::If: [Odd, {Ref: OddHandle}, {Ref: EvenHandle}]}
      web:
        root: {Ref: SiteRoot}
        upload_limit: {Ref: UploadLimit}
      AWS::CloudFormation::Init:
        config:
          files:
            /etc/collectagent/templates/etc/nginx/nginx.conf:
              content: |
                user nginx;
                pid /run/nginx.pid;
                error_log /var/log/nginx/error.log;
                events {}
                http {
                    server {
                        listen 80;
                        root {{web.root}};
                        client_max_body_size {{web.upload_limit}};
                        location = /in-service {
                            if (-f /etc/collectagent.drained) { return 503; }
                            return 200;
                        }
                    }
                }
            /etc/collectagent/templates/etc/nginx/nginx.conf.oac:
              content: "validate: nginx -t -q -c %s"
            /etc/collectagent/restart-units.conf:
              content: nginx.service /etc/nginx/*
            /etc/collectagent/health-urls.conf:
              content: http://127.0.0.1/
    CreationPolicy:
      ResourceSignal: {Count: {Ref: Servers}, Timeout: PT15M}
    UpdatePolicy: # For what does replace servers, such as a new image.
      AutoScalingRollingUpdate:
        MinInstancesInService: 1
        WaitOnResourceSignals: true
        PauseTime: PT15M
    Properties:
      MinSize: {Ref: Servers}
      MaxSize: {Ref: Servers}
      HealthCheckType: EC2 # ELB would replace a server that is only drained.
      TargetGroupARNs: [{Ref: Targets}]
      VPCZoneIdentifier: {Ref: Subnets}
      LaunchTemplate:
        LaunchTemplateId: {Ref: Launch}
        Version: {Fn::GetAtt: [Launch, LatestVersionNumber]}

  # A wait condition waits only when it is created, so updates create these two in turn.
  # The whole rollout must fit in the timeout.
  OddHandle: {Type: AWS::CloudFormation::WaitConditionHandle, Condition: Odd}
  OddWait:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Odd
    DependsOn: Group
    Properties: {Handle: {Ref: OddHandle}, Count: {Ref: Servers}, Timeout: "3600"}
  EvenHandle: {Type: AWS::CloudFormation::WaitConditionHandle, Condition: Even}
  EvenWait:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Even
    DependsOn: Group
    Properties: {Handle: {Ref: EvenHandle}, Count: {Ref: Servers}, Timeout: "3600"}

  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: {Ref: Image}
        InstanceType: t3.micro
        IamInstanceProfile:
          Arn: {Fn::GetAtt: [Profile, Arn]}
        MetadataOptions: {HttpTokens: required}
        SecurityGroupIds: [{Ref: ServerFirewall}]
        UserData:
          Fn::Base64:
            Fn::Sub: |
              #!/bin/sh
              set -eu
              dnf install -y nginx
              curl -fsSL '${AgentUrl}' -o /run/ca.pyz
              echo '${AgentSha256}  /run/ca.pyz' | sha256sum -c
              python3 /run/ca.pyz install-service --hook drain --hook restart-units --health url-answers
              cat > /etc/collectagent/collectagent.yaml <<'END'
              cfn:
                region: ${AWS::Region}
                stack_name: ${AWS::StackName}
                path: Group.Metadata
              cfn_init: {enabled: true}
              completion: {resource: Group, fail_after: 0}
              rollout:
                group: web
                s3: https://${Locks.RegionalDomainName}
              min_polling_interval: 5
              END
              systemctl enable nginx
              systemctl enable --now --no-block collectagent

  # It holds one small object, and CloudFormation cannot delete a bucket that is not empty.
  Locks:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain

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
        - PolicyName: collectagent
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [cloudformation:DescribeStackResource, cloudformation:SignalResource]
                Resource: {Ref: AWS::StackId}
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: {Fn::Sub: "${Locks.Arn}/web.json"}
              - Effect: Allow
                Action: s3:ListBucket # Without it, S3 does not say that an object is missing.
                Resource: {Fn::GetAtt: [Locks, Arn]}
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: Role}]

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Subnets: {Ref: Subnets}
      SecurityGroups: [{Ref: BalancerFirewall}]
  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: {Ref: Balancer}
      Protocol: HTTP
      Port: 80
      DefaultActions: [{Type: forward, TargetGroupArn: {Ref: Targets}}]
  Targets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: {Ref: Vpc}
      Protocol: HTTP
      Port: 80
      # It notices a change in 10 s, and the drain hook waits for 20.
      HealthCheckPath: /in-service
      HealthCheckIntervalSeconds: 5
      HealthCheckTimeoutSeconds: 2
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 2
  BalancerFirewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: HTTP from anywhere
      VpcId: {Ref: Vpc}
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 80, ToPort: 80, CidrIp: 0.0.0.0/0}]
  ServerFirewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: HTTP from the load balancer
      VpcId: {Ref: Vpc}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, SourceSecurityGroupId: {Ref: BalancerFirewall}}

Outputs:
  Site:
    Value: {Fn::Sub: "http://${Balancer.DNSName}/"}
