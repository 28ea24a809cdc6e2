# The node's config. After a change: systemctl reload postern
# Every key is described in /usr/share/doc/postern/docs/policy.md.

# rule_sets:
#   mirror: [{host: mirror.corp.example, private: true}]
# default_rules: [mirror]
# deny: [gist.github.com]
# read_only: [github.com]
# upstream_proxy: http://proxy.corp.example:3128
