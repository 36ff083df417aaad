# Settings for collectagent. Each one is optional: a server that Heat booted with an
# os-collect-config block needs none of them. docs/settings.md lists them all.
#
# To use an example, remove the # before it, and the one before its section's name.
# Then run `collectagent check`, and `systemctl reload collectagent`.
#
# A duration is in seconds, or carries a unit: 0.5, 90s, 5m, 2h.
# If you put a password here, keep the file private: chmod 600.

## Polling

# The sources, merged in this order: a later one wins. By default, those that Heat names.
#collectors: [heat_local, cfn, local]

# The pause between polls when nothing is happening, and just after a change or a signal.
#polling_interval: 30s
#min_polling_interval: 0.4s

## Hooks and templates

#hooks_dir: /etc/collectagent/hooks.d
#hook_timeout: 30m
#templates_dir: /etc/collectagent/templates
#state_dir: /var/lib/collectagent

# Paths in the metadata whose changes run no hook.
#ignore:
#  - build.timestamp
#  - hosts.*.last_seen

# Paths to mask in logs, beside the keys with pass, pwd, secret, token or key in them.
#secrets:
#  - licence.serial

## Safe changes

# With a health check in health.d, a change that fails is undone. The checks must pass within
# a minute, and then go on for another, in which they can still reject the change.
#health:
#  within: 1m
#  watch_for: 1m

# Servers of one group take turns, through an object in S3. Or name an etcd in its place.
#rollout:
#  group: web
#  s3: https://bucket.s3.eu-west-1.amazonaws.com/locks

## Telling the stack

# Where the wait condition's handle is in the metadata, and how long the service
# retries a failing hook before it signals FAILURE.
#completion:
#  path: completion-handle
#  fail_after: 2m

# The id in signals. By default, the cloud's id for this server.
#instance_id: web-0

## Reaching the cloud, for polls and signals alike

# Trusted beside the system's authorities.
#ca_certificate: /etc/ssl/private-ca.pem

#http_proxy: http://proxy.example:3128
#https_proxy: http://proxy.example:3128
#no_proxy: [.internal.example, 10.0.0.0/8]

## Sources

# Heat's CloudFormation API. What is set here beats the boot block.
#cfn:
#  metadata_url: https://heat.example:8000/v1/
#  stack_name: overcloud
#  path: NovaCompute0Config.Metadata
#  access_key_id: EXAMPLEKEYID
#  secret_access_key: "example-secret"
#  timeout: 10s

# A Swift TempURL, or any URL that serves JSON.
#request:
#  metadata_url: "https://swift.example/v1/AUTH_x/box/object?temp_url_sig=abc"

# JSON files of your own, merged over what the stack says.
#local:
#  path: [/var/lib/os-collect-config/local-data]

## Software deployments

# What becomes of one that a crash or a reboot cut short: fail, rerun or wait.
#deployments:
#  interrupted: fail
