project:
  type: website
  render: ["**/*.ipynb", "!pipelines/"]

format:
  html:
    html-math-method: mathml  # so that equations need no network
    code-overflow: wrap
    grid:
      body-width: 1000px
      margin-width: 150px
    toc: true
    css: styles.css

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 2
    contents:
      - index.ipynb
      - results.ipynb
      - papers.ipynb
      - section: Lessons
        contents:
          - 01_tour.ipynb
          - data/02_runs.ipynb
          - features/03_statistics.ipynb
          - features/04_emd.ipynb
          - features/05_envelope.ipynb
          - features/06_extract.ipynb
          - health/07_checks.ipynb
          - health/08_history.ipynb
          - health/09_fusion.ipynb
          - health/10_staging.ipynb
          - graphs/11_graphs.ipynb
          - models/12_age.ipynb
          - models/13_forest.ipynb
          - models/14_calibration.ipynb
          - models/15_aagl.ipynb
          - models/16_fdbrp.ipynb
          - search/17_sparrow.ipynb
          - models/18_first_passage.ipynb
          - forecast/19_decisions.ipynb
          - 20_leaks.ipynb
          - 21_your_data.ipynb
          - 22_batch.ipynb
          - 23_your_forecaster.ipynb
      - section: Reference
        contents:
          - package.ipynb
          - section: data
            contents: "data/[a-z]*.ipynb"
          - section: health
            contents: "health/[a-z]*.ipynb"
          - section: graphs
            contents: "graphs/[a-z]*.ipynb"
          - section: forecast
            contents: "forecast/[a-z]*.ipynb"
          - section: models
            contents: "models/[a-z]*.ipynb"
          - section: search
            contents: "search/[a-z]*.ipynb"
          - section: evaluation
            contents: "evaluation/[a-z]*.ipynb"
          - section: reproduce
            contents: "reproduce/[a-z]*.ipynb"
          - section: report
            contents: "report/[a-z]*.ipynb"
          - section: speed
            contents: "speed/[a-z]*.ipynb"
          - section: jobs
            contents: "jobs/[a-z]*.ipynb"
          - section: tools
            contents: "tools/[a-z]*.ipynb"

metadata-files: [nbdev.yml]
