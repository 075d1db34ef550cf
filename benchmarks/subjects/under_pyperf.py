"""One case of an asv module under pyperf: `under_pyperf.py MODULE CLASS METHOD [PARAMETER...]`."""

import runpy

import pyperf

runner = pyperf.Runner(add_cmdline_args=lambda command, arguments: command.extend(arguments.case))
runner.argparser.add_argument("case", nargs="+")
arguments = runner.parse_args()
module, owner, method, *parameters = arguments.case
function = print  # never called in the process that only starts workers
if arguments.worker:  # so that one need not pay for the import
    instance = runpy.run_path(module)[owner]()
    instance.setup(*parameters)
    function = getattr(instance, method)
runner.bench_func(method, function, *parameters)
