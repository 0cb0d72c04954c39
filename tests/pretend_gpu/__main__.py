"""`python -m tests.pretend_gpu COMMAND...` runs a command on two pretend GPUs."""

import os
import sys

from tests.pretend_gpu.environment import pretending

os.execvpe(sys.argv[1], sys.argv[1:], os.environ | pretending())
