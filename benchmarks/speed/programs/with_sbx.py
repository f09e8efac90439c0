"""One seed with SBX."""

import sbx
from with_sb3 import measure

measure(sbx)
