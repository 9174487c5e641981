// One word for the shell. Nextflow escapes the paths in a script, but not strings such as meta.id.
def shellWord(text) {
    return "'" + text.toString().replace("'", "'\\''") + "'"
}

process SCALETSNE_EMBED {
    tag "$meta.id"
    label 'process_high'

    conda "${moduleDir}/environment.yml"

    input:
    // Each has a folder of its own, so that no output can take an input's name.
    tuple val(meta), path(counts, stageAs: 'counts/*', arity: '1..*'), path(samples, stageAs: 'samples/*')

    output:
    tuple val(meta), path("*.h5ad"), emit: h5ad
    tuple val(meta), path("*.markers.csv"), emit: markers
    tuple val(meta), path("*.png"), emit: plot
    tuple val("${task.process}"), val('scaletsne'), eval("scale-tsne --version | sed 's/.* //'"), topic: versions, emit: versions_scaletsne

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    def prefix = shellWord(task.ext.prefix ?: "${meta.id}")
    def inputs = counts.collect { entry -> shellWord(entry) }.join(' ')
    def sheet = samples ? "--samples ${shellWord(samples)}" : ''
    def memory = task.memory ? "--memory ${task.memory.toMega()}MiB" : ''
    // A second --leiden would add a resolution to this one, and not replace it.
    def leiden = args.toString().find('--leiden[ =]') ? '' : '--leiden 1'
    """
    scale-tsne embed \\
        ${inputs} \\
        ${sheet} \\
        --counts \\
        ${leiden} \\
        --output ./${prefix}.h5ad \\
        --markers ./${prefix}.markers.csv \\
        --plot ./${prefix}.png \\
        --threads ${task.cpus} \\
        ${memory} \\
        ${args}
    """

    stub:
    def prefix = shellWord(task.ext.prefix ?: "${meta.id}")
    """
    touch ./${prefix}.h5ad ./${prefix}.markers.csv ./${prefix}.png
    """
}
