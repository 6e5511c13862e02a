"""Requests to a bucket: its credentials, riding out an outage, and errors without secrets."""

import functools
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from trocar_trainables.storage.lease import pause
from trocar_trainables.storage.objects import StoreError

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE, _BRIEFLY = 600, 5
"""The seconds for which a silent bucket is tried: one that has answered before, and any other."""
_LARGE = 1 << 20
_AT_ONCE = 12
_PASSING = re.compile(
    r"status code: (408|429|5(?!01)\d\d)|<Code>(RequestTimeout|ConditionalRequestConflict)<"
)
_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}

_answered: set[str] = set()
_announced: set[str] = set()
_silent_since: dict[str, float] = {}
_waits: list[float] = []
"""When each request or transfer that is under way began."""


def request(bucket: str, call: Callable[[Any], Result], size: int = 0) -> Result:
    """Give `call` obstore's client for `scheme://bucket`, and repeat it until it gets through.

    `size` is the bytes that it transfers. Raises `FileNotFoundError`, `FileExistsError` or
    `StoreError`.
    """
    from obstore.exceptions import AlreadyExistsError, BaseError

    store = _client(bucket, size > _LARGE, os.getpid(), *_settings(bucket))
    began = time.monotonic()
    with waiting():
        while True:
            try:
                result = call(store)
            except (BaseError, FileNotFoundError) as error:
                # The text may repeat the key's id, so it is not passed on.
                text = str(error)
                if isinstance(error, AlreadyExistsError) and not _PASSING.search(text):
                    raise FileExistsError from None
                if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in text:
                    raise FileNotFoundError(text.split(":")[0]) from None
            else:
                _answered.add(bucket)
                _announced.discard(bucket)
                _silent_since.pop(bucket, None)
                return result
            _give_up_if_due(bucket, text, began)
            if time.monotonic() - began > 2 * _BRIEFLY and bucket not in _announced:
                _announced.add(bucket)
                logging.getLogger("trocar").warning(f"Waiting for {bucket}: {_cause(text)}.")
            pause(began)


def _give_up_if_due(bucket: str, error: str, began: float) -> None:
    """A refusal is tried again too if the bucket has answered, since a restart may cause one."""
    now, is_known = time.monotonic(), bucket in _answered
    variables = f"the {_VARIABLES[bucket[:2]]}* variables"
    if "status code" in error and not _PASSING.search(error):
        if not is_known or now - began > _BRIEFLY:
            raise StoreError(
                f"{bucket} refuses: {_cause(error)}. Check its name, {variables} and your rights.",
                is_refusal=True,
            )
    elif now - began > _BRIEFLY and not is_known:
        raise StoreError(f"cannot reach {bucket}: {_cause(error)}. Check {variables}.", True)
    elif now - _silent_since.setdefault(bucket, began) > PATIENCE and now - began > _BRIEFLY:
        raise StoreError(
            f"{bucket} has been away for {PATIENCE // 60} minutes: {_cause(error)}. Once it is "
            "back, run the same command. What was done so far is kept."
        )


def _cause(error: str) -> str:
    if "incorrectly configured region" in error:
        return "it is in another region than AWS_REGION"
    found = re.search(r"<Code>(\w+)<", error) or re.search(r"status code: (\d+[\w ]*)", error)
    return found[1] if found else "it does not answer"


def expect(bucket: str) -> None:
    """Be patient with a bucket from the start, since another process has reached it."""
    _answered.add(bucket)


def _settings(bucket: str) -> list[tuple[str, str]]:
    return sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES[bucket[:2]]))


@functools.lru_cache(16)
def _client(bucket: str, is_for_large: bool, *cache_key: object) -> Any:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    options: dict[str, Any] = {
        "client_options": {
            # Only an endpoint that the user has given as http:// is reached so.
            "allow_http": True,
            "timeout": timedelta(days=1),
            "read_timeout": timedelta(seconds=180 if is_for_large else 20),
        },
        # A hidden repeat of a small request could hide that it has created an object.
        "retry_config": {"max_retries": 5 * is_for_large},
    }
    has_own = {"AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"} & os.environ.keys()
    if bucket.startswith("s3") and not has_own:
        options["credential_provider"] = _aws_credentials(bucket)
    try:
        return from_url(bucket, **options)
    except (BaseError, ValueError) as error:
        raise StoreError(f"cannot use {bucket}: {str(error).splitlines()[0]}", True) from None


def _aws_credentials(bucket: str) -> Any:
    """Those of a profile or of the node's role. obstore by itself reads no profile."""
    from botocore.exceptions import BotoCoreError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        return Boto3CredentialProvider(ttl=timedelta(minutes=7))
    except (BotoCoreError, ValueError):
        raise StoreError(
            f"no credentials for {bucket}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE, or give this machine a role.",
            is_refusal=True,
        ) from None


@contextmanager
def waiting() -> Iterator[None]:
    _waits.append(began := time.monotonic())
    try:
        yield
    finally:
        _waits.remove(began)


def is_waiting() -> bool:
    """Whether a bucket holds this process up, which is then not hung."""
    return any(time.monotonic() - began > 0.2 for began in list(_waits))


def in_parallel(call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `map`, on daemon threads, so that Ctrl-C need not wait for a bucket that is away."""
    remaining, results, errors = enumerate(items), dict[int, Result](), list[Exception]()

    def work() -> None:
        try:
            for index, item in remaining:
                if not errors:
                    results[index] = call(item)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in items[:_AT_ONCE]]
    with waiting():
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
