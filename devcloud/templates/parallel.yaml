heat_template_version: '2018-08-31'
description: >
  Script deployments that Heat offers all at once. Nothing is published after them, so an agent
  that overlooks one leaves the stack waiting.

parameters:
  config_transport:
    type: string
    default: POLL_SERVER_CFN
    constraints:
      - allowed_values: [POLL_SERVER_CFN, POLL_SERVER_HEAT, POLL_TEMP_URL, ZAQAR_MESSAGE]
  message: {type: string, default: hello}

resources:
  server:
    type: OS::Heat::DeployedServer
    properties:
      software_config_transport: {get_param: config_transport}

  echo:
    type: OS::Heat::SoftwareConfig
    properties:
      group: script
      inputs:
        - {name: message, type: String}
      config: |
        #!/bin/sh
        printf '%s' "$message"

  one: &deployment
    type: OS::Heat::SoftwareDeployment
    properties:
      server: {get_resource: server}
      config: {get_resource: echo}
      input_values: {message: {get_param: message}}
  two: *deployment
  three: *deployment
  four: *deployment
  five: *deployment
  six: *deployment
