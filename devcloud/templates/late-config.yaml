heat_template_version: '2018-08-31'
description: >
  A server whose boot block names a resource that is built after it. Here `config` waits until
  the handle under `gate` in the server's metadata is signalled.

resources:
  policy:
    type: OS::Heat::AccessPolicy
    properties:
      AllowedResources: [config]

  user:
    type: AWS::IAM::User
    properties:
      Policies: [{get_resource: policy}]

  key:
    type: AWS::IAM::AccessKey
    properties:
      UserName: {get_resource: user}

  server:
    type: AWS::AutoScaling::LaunchConfiguration
    properties: {ImageId: unused, InstanceType: unused}
    metadata:
      gate: {get_resource: gate_handle}
      os-collect-config:
        cfn:
          access_key_id: {get_resource: key}
          secret_access_key: {get_attr: [key, SecretAccessKey]}
          stack_name: {get_param: 'OS::stack_name'}
          path: config.Metadata

  gate_handle:
    type: AWS::CloudFormation::WaitConditionHandle

  gate:
    type: AWS::CloudFormation::WaitCondition
    properties:
      Handle: {get_resource: gate_handle}
      Timeout: 3600

  handle:
    type: AWS::CloudFormation::WaitConditionHandle

  config:
    type: AWS::AutoScaling::LaunchConfiguration
    depends_on: gate
    properties: {ImageId: unused, InstanceType: unused}
    metadata:
      completion-handle: {get_resource: handle}
      address: 192.0.2.10

  condition:
    type: AWS::CloudFormation::WaitCondition
    depends_on: config
    properties:
      Handle: {get_resource: handle}
      Timeout: 3600
