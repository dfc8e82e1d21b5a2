"""`write_minutes`, for a worker's `on_session_end`."""

import logging

from livekit.agents import JobContext

from .minutes import Minutes
from .taker import taker_of

logger = logging.getLogger(__name__)


async def write_minutes(ctx: JobContext) -> Minutes | None:
    """Leave the room, and write the minutes of the job's `NoteTaker`: live ones, then final.

    Returns None, with the cause in the log, if there are none.
    """
    if (taker := taker_of(ctx)) is None:
        logger.warning("There are no minutes to write: no NoteTaker was started in this job")
        return None
    await taker.stop()
    await ctx.room.disconnect()
    try:
        return await taker.write_minutes()
    except OSError as error:
        logger.error("The minutes cannot be written in %s: %s", taker.folder, error.strerror)
        return None
