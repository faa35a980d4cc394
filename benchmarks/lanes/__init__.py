"""Times transfers of chosen sizes on chosen links, between containers that run fedrig's own network code.

A lane is one worker, which sends back what it gets. Transfers mostly wait, so many lanes run at once.
"""
