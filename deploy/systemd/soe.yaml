# The settings of a node. Each key is a flag of "soe server".
# This file can be the same on every node, since a node is named after its host.

peers: [soe-0:7421, soe-1:7421, soe-2:7421]
data-dir: /var/lib/soe
admin-key-file: /etc/soe/admin.key
cluster-key-file: /etc/soe/cluster.key

# Two thirds of the memory that the node may have. It sheds load to stay within that.
#max-memory: 4GiB

# TLS for clients, the console and the gateway. The node loads changed files by itself.
#tls-cert: /etc/soe/node.crt
#tls-key: /etc/soe/node.key

# Calls over HTTP, and WebSockets.
#gateway-listen: ":7490"

# A line of JSON for each call. Rotate it with logrotate.
#access-log: /var/log/soe/access.log
