"""Setting environment variables for a while, since Ray and MLflow take much only from there."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

# Some clients understand a range of addresses, and others only names.
_LOOPBACK = ["localhost", "127.0.0.1", "127.0.0.0/8", "::1", "0.0.0.0"]


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def direct_loopback() -> AbstractContextManager[None]:
    """In this block, and in the processes that it starts, loopback is exempt from any proxy.

    HTTP and gRPC clients would otherwise send it there too, frames and tokens included.
    """
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return environment({})
    general = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    exempt = {}
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        given = os.environ.get(name) or general
        # A star exempts every host, but only alone, and not for gRPC.
        is_all = given == "*" and name != "no_grpc_proxy"
        hosts = dict.fromkeys(filter(None, [*given.split(","), *_LOOPBACK]))
        exempt[name] = given if is_all else ",".join(hosts)
    return environment(exempt)
