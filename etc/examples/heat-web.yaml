heat_template_version: '2018-08-31'
description: >
  A web server that follows its stack. An update that breaks the site is undone on the server, and
  fails the stack with the cause. docs/tutorial.md goes through it.

parameters:
  image: {type: string, description: "Debian 12 or Ubuntu 22.04 or newer, with cloud-init and curl."}
  flavor: {type: string}
  network: {type: string}
  key_name: {type: string}
  agent_url:
    type: string
    description: Where the server can fetch the collectagent.pyz that `make dist` builds.
    constraints: [allowed_pattern: "[^']+"]
  agent_sha256:
    type: string
    description: Its sum, from SHA256SUMS.
    constraints: [allowed_pattern: "[0-9a-f]{64}"]
  port: {type: number, default: 80}
  root: {type: string, default: /usr/share/nginx/html, description: The site's directory.}

resources:
  # What may change goes here, and not into user_data, whose change would replace the server.
  settings:
    type: OS::Heat::StructuredConfig
    properties:
      group: os-apply-config
      config:
        web: {port: {get_param: port}, root: {get_param: root}}

  # Each create and update waits here for the server's answer.
  web:
    type: OS::Heat::StructuredDeployment
    properties:
      name: web
      config: {get_resource: settings}
      server: {get_resource: server}
      signal_transport: HEAT_SIGNAL

  server:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      key_name: {get_param: key_name}
      networks: [{network: {get_param: network}}]
      software_config_transport: POLL_SERVER_HEAT
      user_data_format: SOFTWARE_CONFIG
      user_data:
        str_replace:
          params: {'@url@': {get_param: agent_url}, '@sum@': {get_param: agent_sha256}}
          template: |
            #!/bin/sh
            set -eu
            apt-get update
            apt-get install -y nginx-light
            curl -fsSL '@url@' -o /run/ca.pyz && echo '@sum@  /run/ca.pyz' | sha256sum -c && python3 /run/ca.pyz install-service --hook restart-units --health url-answers || exit

            cd /etc/collectagent
            mkdir -p templates/etc/nginx templates/etc/collectagent
            cat > templates/etc/nginx/nginx.conf <<'END'
            user www-data;
            pid /run/nginx.pid;
            events {}
            http {
              include /etc/nginx/mime.types;
              server {
                listen {{web.port}};
                root {{web.root}};
              }
            }
            END
            echo 'validate: nginx -t -q -c %s' > templates/etc/nginx/nginx.conf.oac
            echo 'nginx.service reload /etc/nginx/*' > restart-units.conf
            echo 'http://127.0.0.1:{{web.port}}/' > templates/etc/collectagent/health-urls.conf
            cat > collectagent.yaml <<'END'
            on_failure: rollback
            health: {within: 10s, steady_for: 3s}
            completion: {fail_after: 10s}
            END
            systemctl enable --now --no-block collectagent
