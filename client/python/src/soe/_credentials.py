"""The key that a client logs in with, and the renewal of an endpoint's key."""

from __future__ import annotations

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable

from . import _control_messages as messages
from . import _wire as wire
from ._config import Config
from ._control import Control
from ._errors import Error
from ._keys import Key


class Credentials:
    """Holds the current key, and gets the next from the program before it is needed."""

    def __init__(self, config: Config, ask_program: Callable[[], Awaitable[str]] | None) -> None:
        self.key: Key | None = None
        self.address = config.app
        self.renewable = ask_program is not None
        self._ask_program = ask_program
        self._timeout = config.timeout
        self._ends_at = self._renew_at = float("inf")  # by the wall clock, as expiries are
        self._rescheduled = asyncio.Event()
        self._fetching: asyncio.Future[Key] | None = None
        if config.key:
            self._use(Key(config.key))

    def _use(self, key: Key) -> None:
        self.key = key
        self.address = key.address or self.address
        self._schedule(key.expires if key.certificate else float("inf"))

    def _schedule(self, ends_at: float) -> None:
        now = time.time()
        self._ends_at = ends_at
        self._renew_at = now + max((ends_at - now) * random.uniform(0.6, 0.7), 0.25)
        self._rescheduled.set()

    def on_rotation(self, notice: messages.KeyRotation) -> None:
        """Renews early if the app's key that signed this one is about to stop working."""
        ends_at = time.time() + notice.within_ms / 1000
        if self.key and ends_at < self._ends_at - 1 and self.key.is_signed_by(notice.app_key):
            self._schedule(ends_at)

    async def replace(self) -> None:
        """Gets a key for the next login, in place of a missing or refused one."""
        self._use(await self._fetch())

    async def _fetch(self) -> Key:
        """Asks the program, or joins the request that it is already working on."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.ensure_future(self._ask())
            self._fetching.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._fetching)

    async def _ask(self) -> Key:
        assert self._ask_program is not None
        try:
            key = Key(await asyncio.wait_for(self._ask_program(), self._timeout))
        except asyncio.TimeoutError:
            message = f"renew_key has not returned within {self._timeout:g} s"
            raise Error("bad_credentials", message) from None
        except Exception as error:
            raise Error("bad_credentials", f"renew_key failed: {error}") from error
        expected = (key.address, key.address.rpartition("@")[2], "")
        if not key.certificate or self.address not in expected:
            wanted = self.address or "an endpoint"
            raise Error("bad_credentials", f"renew_key gave a key that is not for {wanted}")
        return key

    async def keep_renewing(
        self, control: Control, session: Callable[[], int], warn: Callable[[str], None]
    ) -> None:
        """Renews the key within the session, for as long as the client lives."""
        while True:
            self._rescheduled.clear()
            wait = self._renew_at - time.time()
            if wait > 0:
                # The loop's clock stops while the machine sleeps, so no wait is long.
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._rescheduled.wait(), min(wait, 60))
                continue
            old = self.key
            try:
                await self._renew(control, session)
            except Error as error:
                if self.key is old:
                    warn(f"the key of {self.address} was not renewed: {error}")
                    left = self._ends_at - time.time()
                    pause = min(max(left / 4, 0.25), 3600) if left > 0 else 20
                    self._renew_at = time.time() + pause

    async def _renew(self, control: Control, session: Callable[[], int]) -> None:
        old = self.key
        await control.wait_connected()
        if self.key is not old:
            return
        key = await self._fetch()
        while self.key is old:  # A login may take a new key meanwhile.
            if old is not None and key.certificate == old.certificate:
                raise Error("bad_credentials", "renew_key gave the same key again")
            await control.wait_connected()
            signature = key.sign_login(self.address, session().to_bytes(8, "big"))
            body = {"certificate": key.certificate, "signature": signature}
            try:
                await control.request(wire.RENEW, body, messages.Empty)
            except Error as error:
                if error.code != "unavailable":
                    raise
                await asyncio.sleep(0.1)
            else:
                self._use(key)
