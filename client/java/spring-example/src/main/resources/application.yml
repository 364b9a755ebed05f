# The key comes from the variable SOE_KEY, and SOE_SEEDS overrides the seeds.
soe:
  seeds: localhost:7420
  app: greeter

management:
  endpoint:
    health:
      show-components: always
