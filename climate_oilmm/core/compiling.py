"""The decorator that compiles inner loops, each when it is first used."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import event

# The last two save time in compiling, as do kernels that are handed their working arrays.
_jit = partial(
    numba.njit,
    nogil=True,
    fastmath={"reassoc", "contract"},
    error_model="numpy",
    no_cfunc_wrapper=True,
    no_rewrites=True,
)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return _jit(function, cache=True)
    except RuntimeError:
        # Neither the install nor the home folder can be written to, so each process compiles anew.
        return _jit(function)


class _Notice(event.Listener):
    """Says once why the work waits. A kernel that is loaded from the cache raises no event."""

    said = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("climate_oilmm.")
        if ours and not self.said:
            self.said = True
            logging.getLogger("climate_oilmm").warning(
                "Compiling climate_oilmm's numerical kernels, which takes some seconds. "
                "They are kept for later runs."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
