gpubench_layer(report USES base core results)
gpubench_embed(gpubench_report html_assets ${CMAKE_CURRENT_SOURCE_DIR}/report.css ${CMAKE_CURRENT_SOURCE_DIR}/report.js)
