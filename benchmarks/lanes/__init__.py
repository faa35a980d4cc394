"""Times transfers of chosen sizes on chosen links, through fedrig's own network code.

A lane is one worker, which downloads and then uploads. Transfers mostly wait, so many lanes run at once.
"""
