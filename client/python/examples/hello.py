from dataclasses import dataclass

import soe


@dataclass
class Charge:
    cents: int


@dataclass
class Receipt:
    charged: int
    payer: str


services = soe.Services()


@services.json
def charge(order: Charge, request: soe.Request) -> Receipt:
    if order.cents <= 0:
        raise soe.Error("bad_amount", "cents must be positive")
    return Receipt(order.cents, request.caller)


config = soe.Config.from_env()
with soe.Client(config, services) as client:
    print(client.invoke(config.app, "charge", Charge(cents=250), Receipt))
