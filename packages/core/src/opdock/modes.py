"""Modes decide what calling an op does. The current one is per thread and per asyncio task."""

from opdock._ops.eager import prepare
from opdock._ops.kernel import Prepared
from opdock._ops.lookup import named_functions
from opdock._ops.op import EAGER, Mode, current_mode
from opdock._ops.operation import BoundOp

__all__ = ["EAGER", "BoundOp", "Mode", "Prepared", "current_mode", "named_functions", "prepare"]
