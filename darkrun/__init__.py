__version__ = "0.1.0"
from darkrun.errors import *
from darkrun.graph.graph import *
from darkrun.graph.builder import GraphBuilder
