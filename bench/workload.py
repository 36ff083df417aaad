"""Metadata like a real server's: services, each with settings of several types."""

import json

_SERVICE_KEYS = 20


def metadata(keys=1000):
    return {f"service{number}": _service(number) for number in range(keys // _SERVICE_KEYS)}


def metadata_of_size(size):
    """About that many bytes of JSON."""
    return metadata(round(size / len(json.dumps(metadata())) * 1000))


def _service(number):
    host = f"node{number}.internal.example.com"
    values = (host, 5000 + number, True, f"/var/lib/service{number}/data")
    settings = {f"setting{key}": values[key % len(values)] for key in range(_SERVICE_KEYS - 2)}
    return {**settings, "password": f"correct-horse-{number:06}", "url": f"https://{host}/v3"}
