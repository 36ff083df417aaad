heat_template_version: '2018-08-31'
description: >
  A wait condition whose handle is an object in Swift. The metadata of `config` holds
  everything the handle offers.

parameters:
  count: {type: number, default: 2}
  timeout: {type: number, default: 3600}

resources:
  handle:
    type: OS::Heat::SwiftSignalHandle

  config:
    type: AWS::AutoScaling::LaunchConfiguration
    properties: {ImageId: unused, InstanceType: unused}
    metadata:
      handle:
        ref: {get_resource: handle}
        curl_cli: {get_attr: [handle, curl_cli]}
        endpoint: {get_attr: [handle, endpoint]}
        token: {get_attr: [handle, token]}

  condition:
    type: OS::Heat::SwiftSignal
    depends_on: config
    properties:
      handle: {get_resource: handle}
      count: {get_param: count}
      timeout: {get_param: timeout}

outputs:
  data:
    description: A JSON string that maps each signal's id to its data.
    value: {get_attr: [condition, data]}
