heat_template_version: '2018-08-31'
description: A server with one deployment, of any group.

parameters:
  group: {type: string, default: script}
  config: {type: string, default: ''}
  structure: {type: json, default: {}, description: The config of a group that takes a map.}
  inputs: {type: json, default: {}}
  actions: {type: comma_delimited_list, default: 'CREATE,UPDATE'}
  signal_transport: {type: string, default: CFN_SIGNAL}

conditions:
  structured: {equals: [{get_param: config}, '']}

resources:
  server:
    type: OS::Heat::DeployedServer

  text:
    type: OS::Heat::SoftwareConfig
    properties:
      group: {get_param: group}
      config: {get_param: config}
      outputs: [{name: result}]

  map:
    type: OS::Heat::StructuredConfig
    properties:
      group: {get_param: group}
      config: {get_param: structure}

  deployment:
    type: OS::Heat::StructuredDeployment
    properties:
      server: {get_resource: server}
      config: {if: [structured, {get_resource: map}, {get_resource: text}]}
      actions: {get_param: actions}
      input_values: {get_param: inputs}
      signal_transport: {get_param: signal_transport}

outputs:
  result: {value: {get_attr: [deployment, result]}}
  stdout: {value: {get_attr: [deployment, deploy_stdout]}}
  stderr: {value: {get_attr: [deployment, deploy_stderr]}}
  status_code: {value: {get_attr: [deployment, deploy_status_code]}}
