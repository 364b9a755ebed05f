# Three nodes on one host. In this folder:
#
#   (umask 077; printf 'SOE_ADMIN_KEY=%s\nSOE_CLUSTER_KEY=%s\n' "$(soe keygen)" "$(soe keygen)" > .env)
#   docker compose up --detach
name: soe

x-node: &node
  image: soe:dev
  pull_policy: never
  environment:
    SOE_ADMIN_KEY: ${SOE_ADMIN_KEY:?put a key from "soe keygen" in .env}
    SOE_CLUSTER_KEY: ${SOE_CLUSTER_KEY:?put a key from "soe keygen" in .env}
    SOE_DATA_DIR: /var/lib/soe/data
    SOE_PEERS: soe-0:7421,soe-1:7421,soe-2:7421
    SOE_GATEWAY_LISTEN: ":7490"
    GOMEMLIMIT: 512MiB
  mem_limit: 768m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 15s

# The nodes advertise names that only other containers resolve. A client on the host
# is relayed to the leader by whichever node it reaches.
services:
  soe-0:
    <<: *node
    build: ../..
    hostname: soe-0
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7480:7480", "127.0.0.1:7490:7490"]
    volumes: ["soe-0:/var/lib/soe"]
  soe-1:
    <<: *node
    hostname: soe-1
    ports: ["127.0.0.1:7430:7420", "127.0.0.1:7481:7480", "127.0.0.1:7491:7490"]
    volumes: ["soe-1:/var/lib/soe"]
  soe-2:
    <<: *node
    hostname: soe-2
    ports: ["127.0.0.1:7440:7420", "127.0.0.1:7482:7480", "127.0.0.1:7492:7490"]
    volumes: ["soe-2:/var/lib/soe"]

volumes:
  soe-0:
  soe-1:
  soe-2:
