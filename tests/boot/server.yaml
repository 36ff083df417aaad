heat_template_version: '2018-08-31'
description: A server with settings for its hooks and a script to run. The stack waits for both.

parameters:
  app: {type: json, default: {revision: first}}
  script: {type: string}

resources:
  server:
    type: OS::Heat::DeployedServer

  app_config:
    type: OS::Heat::StructuredConfig
    properties:
      group: os-apply-config
      config: {app: {get_param: app}}
  settings:
    type: OS::Heat::StructuredDeployment
    properties:
      name: app
      config: {get_resource: app_config}
      server: {get_resource: server}
      signal_transport: HEAT_SIGNAL

  script_config:
    type: OS::Heat::SoftwareConfig
    properties: {group: script, config: {get_param: script}}
  run:
    type: OS::Heat::SoftwareDeployment
    properties:
      name: script
      config: {get_resource: script_config}
      server: {get_resource: server}
      signal_transport: HEAT_SIGNAL

outputs:
  printed: {value: {get_attr: [run, deploy_stdout]}}
