# Turns orders into charges. docs/reference/dispatcher.md shows how to run it.

REVIEW_FROM_CENTS = 100000

def route(msg):
    order = msg.value
    if order.get("test"):
        return []
    if order["quantity"] < 1:
        reject("order %d has no items" % order["id"])

    cents = int(math.round(order["price"] * 100)) * order["quantity"]
    posts = [post("billing/charge", {"order": order["id"], "cents": cents}, key = order["customer"])]
    if cents >= REVIEW_FROM_CENTS:
        posts.append(post("review/order"))
    return posts
