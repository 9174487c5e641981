# From raw counts to PCs, clusters, marker genes and a map.
#
#   snakemake --cores 8 --snakefile workflows/study.smk --config counts=counts.h5ad
#
# The keys of the config:
#   counts    a file or folder of raw counts, or a list of them
#   samples   a sample sheet (optional)
#   prefix    the outputs' path without its ending; by default results/study
#   leiden    the resolution, or a list of them; by default 1
#   args      more flags of `scale-tsne embed`, as a list of words or as one text
import shlex


def _study_list(value):
    return [str(each) for each in (value if isinstance(value, list) else [value])]


def _study_flags(wildcards, input):
    args = config.get("args", [])
    return [
        "--leiden=" + ",".join(_study_list(config.get("leiden", 1))),
        *(f"--samples={sheet}" for sheet in input.samples),
        *(shlex.split(args) if isinstance(args, str) else _study_list(args)),
    ]


_STUDY = str(config.get("prefix", "results/study"))


rule scale_tsne_study:
    input:
        counts=_study_list(config["counts"]),
        samples=_study_list(config.get("samples", [])),
    output:
        h5ad=_STUDY + ".h5ad",
        markers=_STUDY + ".markers.csv",
        plot=_STUDY + ".png",
    log:
        _STUDY + ".log",
    params:
        flags=_study_flags,
    threads: 32
    resources:
        mem_mb=16000,
    shell:
        "scale-tsne embed --counts {params.flags:q}"
        " --output {output.h5ad:q} --markers {output.markers:q} --plot {output.plot:q}"
        " --threads {threads} --memory {resources.mem_mb}MB -- {input.counts:q} >{log:q} 2>&1"
