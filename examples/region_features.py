"""KDD Cup 2020 region features, from base64 TSV to padded HDF5: region_features.py train.tsv train.h5"""

import sys

import feedline as fl

if __name__ == "__main__":
    tsv, hdf5 = sys.argv[1:] or sys.exit(__doc__)
    result = fl.export(fl.read(tsv, format="kdd2020"), hdf5, layout="kdd2020", max_boxes=128, progress=True)
    print(f"{result.rows:,} records in {result.path}")
