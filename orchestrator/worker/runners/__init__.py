"""One module for each kind of task. A task's `runner` names the module that does it.

Each module has `serve(channel, task, probe)`, which may talk on the channel and returns the last
reply. The parent imports all runners before it forks, so that no child pays for that. So a runner
imports only the standard library at its top.
"""
