heat_template_version: '2018-08-31'
description: >
  A server that installs collectagent, runs its hooks once and reports to a native wait condition.
  If a hook fails, the stack's reason names it and quotes the end of its output.

parameters:
  image: {type: string, description: "An image with cloud-init, curl, and Python 3.9 or newer."}
  flavor: {type: string}
  network: {type: string}
  greeting: {type: string, default: Hello}
  agent_url:
    type: string
    description: Where the server can fetch the collectagent.pyz that `make dist` builds.
  agent_sha256: {type: string, description: "Its sum, from SHA256SUMS."}

resources:
  handle:
    type: OS::Heat::WaitConditionHandle

  boot:
    type: OS::Heat::CloudConfig
    properties:
      cloud_config:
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
          - [set, -e]
          - [curl, -fsSL, {get_param: agent_url}, -o, /run/ca.pyz]
          - [sh, -c, 'echo "$0  /run/ca.pyz" | sha256sum -c', {get_param: agent_sha256}]
          - [python3, /run/ca.pyz, --once, --handle, {get_attr: [handle, curl_cli]}]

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
