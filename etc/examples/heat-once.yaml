heat_template_version: '2018-08-31'
description: >
  A server that installs collectagent, runs its hooks once and reports to a native wait condition.
  If a hook fails, the stack's reason names it and quotes the end of its output.

parameters:
  image: {type: string, description: A Debian or Ubuntu image with cloud-init.}
  flavor: {type: string}
  network: {type: string}
  greeting: {type: string, default: Hello}
  requirement:
    type: string
    description: Where pip finds collectagent, such as git+https://git.example/collectagent.

resources:
  handle:
    type: OS::Heat::WaitConditionHandle

  boot:
    type: OS::Heat::CloudConfig
    properties:
      cloud_config:
        packages: [git, python3-venv]
        write_files:
          - path: /var/lib/os-collect-config/local-data/settings.json
            permissions: '0600'
            content:
              # Heat writes a map as JSON.
              str_replace:
                template: SETTINGS
                params:
                  SETTINGS: {greeting: {get_param: greeting}}
          - path: /etc/collectagent/hooks.d/50-motd
            permissions: '0755'
            content: |
              #!/bin/sh
              set -eu
              collectagent get greeting > /etc/motd
              printf 'motd written' > "$COLLECTAGENT_OUTPUT"
        # cloud-init quotes each item of a list, so curl_cli stays one argument.
        runcmd:
          - [python3, -m, venv, /opt/collectagent]
          - [/opt/collectagent/bin/pip, install, {get_param: requirement}]
          - [/opt/collectagent/bin/collectagent, --once, --handle, {get_attr: [handle, curl_cli]}]

  server:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks: [{network: {get_param: network}}]
      user_data_format: RAW
      user_data: {get_resource: boot}

  ready:
    type: OS::Heat::WaitCondition
    depends_on: server
    properties:
      handle: {get_resource: handle}
      timeout: 1800

outputs:
  report:
    description: A JSON object that maps the server's instance id to what its hook wrote.
    value: {get_attr: [ready, data]}
