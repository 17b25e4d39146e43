"""The process that runs a job. One that is killed leaves its state saying "running"."""

import socket

import psutil
from pydantic import BaseModel


class Driver(BaseModel):
    host: str
    pid: int
    started: float
    """Tells it from a later process with the same id."""

    @classmethod
    def this_process(cls) -> "Driver":
        process = psutil.Process()
        return cls(host=socket.gethostname(), pid=process.pid, started=process.create_time())

    @property
    def is_gone(self) -> bool:
        """False on another machine, where it cannot be known."""
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.pid)
            # The clock may have been corrected since.
            is_other = abs(process.create_time() - self.started) > 5
            return is_other or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
