"""The JSON that the origins send."""

import json
import random

WORDS = ["tea", "house", "north", "garden", "noodle", "market", "river", "bakery", "old", "grill"]


def document(size: int) -> bytes:
    """Exactly `size` bytes of shop records, which compress about as well as real ones."""
    rng = random.Random(size)
    shops: list[str] = []
    room = size - len('{"shops":[],"note":""}')
    while room > 150:
        shop = {
            "id": rng.getrandbits(40),
            "name": " ".join(rng.sample(WORDS, 3)),
            "score": rng.randrange(50) / 10,
            "image": f"/images/{rng.getrandbits(96):x}.jpg",
        }
        shops.append(json.dumps(shop, separators=(",", ":")))
        room -= len(shops[-1]) + 1
    start = '{"shops":[' + ",".join(shops) + '],"note":"'
    return (start.ljust(size - 2, ".") + '"}').encode()


SMALL = document(1024)
LARGE = document(100 * 1024)
