bin_dir: "{{ prefix }}/bin"
prefix: /opt
