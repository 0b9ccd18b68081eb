from framework.typed.schemas import Schema as Schema
from framework.typed.schemas import Schemas as Schemas
