#!/usr/bin/env python3
"""Turns labelled windows into an RTTM file. See --help."""

import os
import sys
from pathlib import Path

pyspk = Path(__file__).resolve().parents[2] / "utils/pyspk"
os.execv(pyspk, [pyspk, "make-rttm", *sys.argv[1:]])
