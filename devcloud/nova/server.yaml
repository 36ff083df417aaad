heat_template_version: '2018-08-31'
description: Stands in for OS::Nova::Server. Heat gives it metadata, and `stack boot` a machine.

parameters:
  name: {type: string}
  image: {type: string}
  flavor: {type: string}
  key_name: {type: string, default: ''}
  networks: {type: comma_delimited_list, default: []}
  software_config_transport: {type: string, default: POLL_SERVER_CFN}
  user_data: {type: string}
  user_data_format: {type: string, constraints: [allowed_values: [SOFTWARE_CONFIG]]}
  user_data_update_policy: {type: string, default: IGNORE}

resources:
  server:
    type: OS::Heat::DeployedServer
    properties:
      name: {get_param: name}
      software_config_transport: {get_param: software_config_transport}

outputs:
  OS::stack_id: {value: {get_resource: server}}
  networks: {value: {devcloud: [127.0.0.1]}}
  # Heat wants each of the real type's attributes.
  name: {value: {get_param: name}}
  os_collect_config: {value: {get_attr: [server, os_collect_config]}}
  accessIPv4: {value: null}
  accessIPv6: {value: null}
  addresses: {value: null}
  console_urls: {value: null}
  first_address: {value: null}
  instance_name: {value: null}
  tags: {value: null}
