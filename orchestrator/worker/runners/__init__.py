"""One module for each kind of task, which names it as its `runner`.

Each has `serve(channel, task, probe)`, which may talk on the channel and returns the last reply.
The parent imports them all before it forks, so that no child pays for that. So a runner imports
only the standard library at its top.
"""
