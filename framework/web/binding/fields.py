from framework.web.binding.sources import invalid as invalid
from framework.web.binding.sources import missing as missing
from framework.web.binding.sources import parameter_field as parameter_field
from framework.web.binding.sources import read_fields as read_fields
