"""Kernels, by backend. Importing one registers its planners; none loads a library until it is asked."""

from eagerflow._backends import native as native
from eagerflow._backends import onednn as onednn
from eagerflow._backends import reference as reference
