heat_template_version: '2018-08-31'
description: >
  nginx servers that take each update in turn, out of their load balancer. A bad update is undone on
  the first server, and fails the stack with the cause. docs/heat.md explains this file.

parameters:
  image: {type: string, default: debian-12, description: Debian 12 or Ubuntu 22.04 or newer.}
  flavor: {type: string, default: m1.small}
  network: {type: string, default: private}
  key_name: {type: string, default: mine}
  count: {type: number, default: 3}
  agent_url:
    type: string
    description: Where servers can fetch the collectagent.pyz that `make dist` builds.
    constraints: [allowed_pattern: "[^']+"]
  agent_sha256:
    type: string
    description: Its sum, from SHA256SUMS.
    constraints: [allowed_pattern: "[0-9a-f]{64}"]
  steady_for:
    type: number
    default: 30
    description: Seconds for which a change must stay healthy. An update reaches only new servers.
  drain_time:
    type: number
    default: 20
    description: Seconds in which the load balancer notices a change of /in-service.
  site: {type: string, default: return 200 Hello;, description: nginx's directives for the site.}
  certificate: {type: string, default: '', hidden: true, description: "With its key, as PEM."}
  egress: {type: string, default: accept, description: nftables' rules for new connections.}

resources:
  config:
    type: OS::Heat::StructuredConfig
    properties:
      group: os-apply-config
      # The agent fills this when it fails, and Heat gives it as the stack's reason.
      outputs: [{name: cause, error_output: true}]
      config:
        web:
          site: {get_param: site}
          certificate: {get_param: certificate}
          egress: {get_param: egress}
          drain_time: {get_param: drain_time}
        # These travel with the data, so an update can change them, and a rollback restores them.
        AWS::CloudFormation::Init:
          config:
            files:
              /etc/collectagent/templates/etc/nginx/nginx.conf:
                content: |
                  user www-data;
                  pid /run/nginx.pid;
                  error_log /var/log/nginx/error.log;
                  events {}
                  http {
                    include /etc/nginx/mime.types;
                    server {
                      listen 80;
                      {{#web.certificate}}
                      listen 443 ssl;
                      ssl_certificate /etc/nginx/site.pem;
                      ssl_certificate_key /etc/nginx/site.pem;
                      {{/web.certificate}}
                      location = /in-service {
                        if (-f /etc/collectagent.drained) { return 503; }
                        return 200;
                      }
                      location / { {{web.site}} }
                    }
                  }
              /etc/collectagent/templates/etc/nginx/nginx.conf.oac:
                content: 'validate: nginx -t -q'
              /etc/collectagent/templates/etc/nginx/site.pem:
                content: '{{web.certificate}}'
              /etc/collectagent/templates/etc/nginx/site.pem.oac:
                content: 'mode: 0600'
              /etc/collectagent/templates/etc/nftables.conf:
                content: |
                  flush ruleset
                  table inet web {
                    chain egress {
                      type filter hook output priority filter;
                      ct state established,related accept
                      {{web.egress}}
                    }
                  }
              /etc/collectagent/templates/etc/nftables.conf.oac:
                content: 'validate: nft -c -f %s'
              /etc/collectagent/templates/etc/collectagent/health-urls.conf:
                content: |
                  http://127.0.0.1/
                  {{#web.certificate}}https://127.0.0.1/{{/web.certificate}}
              /etc/collectagent/templates/etc/collectagent/drain.conf:
                content: |
                  drain {{web.drain_time}}
                  rejoin {{web.drain_time}}
              /etc/collectagent/restart-units.conf:
                content: |
                  nftables.service reload /etc/nftables.conf
                  nginx.service /etc/nginx/*

  # Heat offers an update to one server at a time, and stops at the first that fails.
  rollout:
    type: OS::Heat::StructuredDeploymentGroup
    update_policy:
      rolling_update: {max_batch_size: 1}
    properties:
      name: web
      config: {get_resource: config}
      servers: {get_attr: [servers, refs_map]}
      signal_transport: HEAT_SIGNAL

  # An edit here is not batched, and one of the image or the network reaches all servers at once.
  servers:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: count}
      resource_def:
        type: OS::Nova::Server
        properties:
          name: {list_join: ['-', [{get_param: 'OS::stack_name'}, '%index%']]}
          image: {get_param: image}
          flavor: {get_param: flavor}
          key_name: {get_param: key_name}
          networks: [{network: {get_param: network}}]
          software_config_transport: POLL_SERVER_HEAT
          user_data_format: SOFTWARE_CONFIG
          user_data_update_policy: IGNORE
          user_data:
            str_replace:
              params:
                '@url@': {get_param: agent_url}
                '@sum@': {get_param: agent_sha256}
                '@steady_for@': {get_param: steady_for}
              template: |
                #!/bin/sh
                set -eu
                apt-get update
                apt-get install -y curl nftables nginx-light
                curl -fsSL '@url@' -o /run/ca.pyz
                echo '@sum@  /run/ca.pyz' | sha256sum -c
                python3 /run/ca.pyz install-service --hook drain --hook restart-units --health url-answers
                cat > /etc/collectagent/collectagent.yaml <<'END'
                cfn_init: {enabled: true}
                polling_interval: 10s
                health: {within: 10s, steady_for: @steady_for@}
                completion: {fail_after: 0}
                END
                touch /etc/collectagent.drained  # A new server takes no request until it is healthy.
                systemctl enable --now nftables
                systemctl enable --now --no-block collectagent

outputs:
  addresses:
    description: For the load balancer, which is to probe /in-service on port 80.
    value: {get_attr: [servers, networks]}
