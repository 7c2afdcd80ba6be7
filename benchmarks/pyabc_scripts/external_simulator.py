"""A simulator and a distance that are shell programs."""

from pathlib import Path

import pyabc
import pyabc.external

Path("model.sh").write_text('for a in "$@"; do eval "$a"; done; echo "$x" > "$target"\n')
Path("distance.sh").write_text(
    'for a in "$@"; do eval "$a"; done\n'
    'cat "$sumstat_0" "$sumstat_1" | awk \'{d = $1 - d} END {print d * d}\' > "$target"\n'
)
Path("observed.txt").write_text("1.5\n")

abc = pyabc.ABCSMC(
    pyabc.external.ExternalModel("sh", "model.sh"),
    pyabc.Distribution(x=pyabc.RV("uniform", 0, 5)),
    pyabc.external.ExternalDistance("sh", "distance.sh"),
    population_size=150,
)
abc.new("sqlite://", pyabc.external.create_sum_stat("observed.txt"))
abc.run(max_nr_populations=4)
