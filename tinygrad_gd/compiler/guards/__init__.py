"""Making sure that the Python which a replay skips would have done the same again.

witness.py      notes which code really runs, and which names it reads; bytecode.py decodes that
walk.py         follows those names to the objects, which must be of the kinds in kinds.py
state.py        holds what it found
fingerprint.py  notices in microseconds that none of those objects has changed
arguments.py    describes a call's arguments
memory.py       checks that a replay may write where it is about to
"""
