title: From Forecasts to Portfolios
author: ""
copyright: "2027"
exclude_patterns: [".*", lab, dist, e2e_lib, tests, benchmarks]

# The e2e_lib extension runs the notebooks, side by side, and checks their numbers.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, dollarmath, deflist, smartquotes]

bibtex_bibfiles: [book/references.bib]

sphinx:
  recursive_update: true
  config:
    # In full, to leave out Jupyter Book's live-code extension, whose script fails.
    extensions:
      - myst_nb
      - jupyter_book
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_exercise
      - sphinx_external_toc
      - sphinx_proof
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinxcontrib.bibtex
      - e2e_lib.course.site.extension
      - e2e_lib.course.site.solve
    # The extension has already turned each page into notebook JSON, with its outputs.
    nb_custom_formats:
      .md: myst_nb.core.read.standard_nb_read
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nitpicky: true
    autodoc_typehints: none
    napoleon_use_param: false
    napoleon_use_rtype: false
    napoleon_use_ivar: true
    # Types in docstrings are descriptions, such as "array of shape (T, N)", not links.
    nitpick_ignore_regex: [["py:(class|obj|exc)", ".*"]]
    bibtex_reference_style: author_year_round
    bibtex_default_style: author_year
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_theme_options:
      show_toc_level: 2 # so that the contents name each exercise
      navbar_persistent: [] # else the sidebar's button is dead and search shows twice
      use_fullscreen_button: false
