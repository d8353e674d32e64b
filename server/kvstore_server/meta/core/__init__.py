"""The service's decisions, behind one entrance: `Core.handle`. It has no socket, thread or clock."""

from kvstore_server.meta.core.core import Core
from kvstore_server.meta.messages import Config

__all__ = ["Config", "Core"]
