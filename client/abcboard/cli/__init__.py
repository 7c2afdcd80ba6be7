"""The `abcboard` command. Its modules defer slow imports until a command runs."""

import click

from abcboard.cli.browse import list_runs, show_results
from abcboard.cli.cluster import start_scheduler, start_simulation_worker
from abcboard.cli.quantities import derive_quantities, predict_outputs, print_methods
from abcboard.cli.run import cancel_target, resume_target, run_spec
from abcboard.cli.serve import serve_dashboard
from abcboard.cli.transfer import allow_execution, export_target, import_runs
from abcboard.cli.worker import start_worker

app = click.Group(
    "abcboard",
    commands=[
        serve_dashboard,
        start_worker,
        start_scheduler,
        start_simulation_worker,
        run_spec,
        list_runs,
        show_results,
        derive_quantities,
        predict_outputs,
        print_methods,
        cancel_target,
        resume_target,
        export_target,
        import_runs,
        allow_execution,
    ],
    help="Launch, watch and compare approximate Bayesian computation runs.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
