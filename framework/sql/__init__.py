"""Transactions that store their effects, so that subscribers hear exactly what was committed."""

try:
    import sqlalchemy.ext.asyncio  # noqa: F401
except ImportError as error:
    raise ImportError("framework.sql needs SQLAlchemy. Install the framework's 'sql' extra.") from error

from framework.sql.database import Database
from framework.sql.tables import metadata

__all__ = ["Database", "metadata"]
